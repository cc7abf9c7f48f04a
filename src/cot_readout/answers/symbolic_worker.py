"""The script that `symbolic.py` runs to compare expressions with Math-Verify. It imports nothing from this package.

It reads one JSON array `[answer, reference, timeout_seconds]` a line and prints "True" or "False". On a timeout it is
terminated without a response. It parses with a grammar, and not with Math-Verify's `parse`, which calls `eval`.
"""

import ctypes
import faulthandler
import gc
import json
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

gc.disable()  # Collections during the imports find almost no garbage, and take a fifth of the start-up time.

import sympy  # noqa: E402
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy  # noqa: E402
from math_verify import grader  # noqa: E402

_PR_SET_PDEATHSIG = 1  # The `prctl` option that sets the signal which a Linux process gets when its parent exits.
_QUICK_DIGIT_COUNT = 30
_MIN_PRECISE_DIGIT_COUNT = 200
_CASE_SENSITIVE = ConversionConfig(lowercase_symbols=False)
_are_equal_after_rounding = grader.sympy_numeric_eq


def _compare_latex(answer_latex: str, reference_latex: str) -> bool:
    try:
        answer = _parse_latex(answer_latex)
        reference = _parse_latex(reference_latex)
    except Exception:  # latex2sympy has no specific exception type for parse errors.
        return False
    try:
        # Most unequal pairs are constants, which this tells apart much faster than Math-Verify's simplification.
        if _are_constants(answer, reference) and _is_nonzero((answer - reference).doit(), _QUICK_DIGIT_COUNT):
            return False
        return bool(
            grader.verify(reference, answer, allow_set_relation_comp=True, timeout_seconds=None, raise_on_error=True)
        )
    except MemoryError:
        sys.exit(1)  # Give no response, since the expressions may be equal.
    except Exception:  # sympy raises many exception types for operands that cannot be compared.
        return False


def _parse_latex(latex: str) -> Any:
    """Parse `latex` as a sympy object in which every decimal is an exact fraction."""
    expression = latex2sympy(latex, normalization_config=None, conversion_config=_CASE_SENSITIVE)
    return expression.xreplace({decimal: sympy.Rational(str(decimal)) for decimal in expression.atoms(sympy.Float)})


def _are_constants(*expressions: Any) -> bool:
    return all(isinstance(expression, sympy.Expr) and expression.is_number for expression in expressions)


def _are_numerically_equal(first: Any, second: Any, float_rounding: int, numeric_precision: int) -> bool:
    """Replace Math-Verify's numeric test, which takes any difference below about 1e-15 for zero.

    Math-Verify calls this for every member of a set or matrix and for the sides of a relation. After False, it tries
    an exact simplification.
    """
    if not _are_equal_after_rounding(first, second, float_rounding, numeric_precision):
        return False
    if first.is_Matrix:
        return True  # Each pair of entries has passed through this function.
    difference = (first - second).doit()
    return bool(difference.is_number) and not _is_nonzero(difference, _choose_digit_count(difference))


def _choose_digit_count(constant: Any) -> int:
    """Return a precision that resolves the largest and smallest terms of `constant`, such as 1 + 10^-500."""
    terms: list[Any] = [term for term in sympy.preorder_traversal(constant) if _are_constants(term)]
    terms += [sympy.Integer(fraction.q) for fraction in constant.atoms(sympy.Rational)]
    magnitudes = [abs(term.evalf()) for term in terms]
    exponents = [abs(int(sympy.log(value) / 2.3)) for value in magnitudes if value.is_Float and value > 0]
    return _MIN_PRECISE_DIGIT_COUNT + 3 * max(exponents, default=0)


def _is_nonzero(constant: Any, digit_count: int) -> bool:
    """Return whether `constant` has the same nonzero value at two precisions. Rounding errors differ between them."""
    coarse, fine = (constant.evalf(count, maxn=count) for count in (digit_count, 2 * digit_count))
    error, magnitude = abs(coarse - fine), abs(fine)
    return bool(magnitude.is_Float and error.is_comparable and error * 10**6 < magnitude)


@contextmanager
def _limit_time(seconds: float) -> Iterator[None]:
    """Terminate this process if the block exceeds `seconds`, even inside a C call that holds the interpreter lock."""
    if sys.platform == "win32":  # Windows has no CPU timer, so a native watchdog thread measures wall-clock time.
        with open(os.devnull, "w") as null_file:
            faulthandler.dump_traceback_later(seconds, exit=True, file=null_file)
            yield
            faulthandler.cancel_dump_traceback_later()
    else:
        signal.signal(signal.SIGPROF, signal.SIG_DFL)  # The default action terminates the process.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
        signal.setitimer(signal.ITIMER_PROF, seconds)
        yield
        signal.setitimer(signal.ITIMER_PROF, 0)


def main() -> None:
    """Answer requests until standard input is closed, which also happens when the parent process is killed."""
    if sys.platform == "linux":  # On other systems, a running comparison outlives the parent until its timeout.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.disable()
    warnings.simplefilter("ignore")
    grader.sympy_numeric_eq = _are_numerically_equal
    gc.freeze()
    gc.enable()
    print("ready", flush=True)
    for line in sys.stdin:
        answer, reference, timeout_seconds = json.loads(line)
        with _limit_time(timeout_seconds):
            is_equal = _compare_latex(answer, reference)
        print(is_equal, flush=True)


if __name__ == "__main__":
    main()
