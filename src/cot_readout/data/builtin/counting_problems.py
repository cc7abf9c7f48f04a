"""Word problem templates about counting discrete objects."""

from cot_readout.data.builtin.quantities import ValueSampler, WordProblem, to_count


def generate_bakery_rolls(sampler: ValueSampler) -> WordProblem:
    trays = sampler.draw_count(4, 12)
    per_tray = sampler.draw_count(12, 24, 6)
    sold = sampler.draw_count(25, 140)
    baked = to_count(trays * per_tray)
    left = to_count(baked - sold)
    question = (
        f"A bakery bakes {trays} trays of rolls with {per_tray} rolls on each tray. It sells {sold} rolls before noon. "
        "How many rolls are left?"
    )
    steps = [f"The bakery bakes {baked.equation} rolls.", f"After the morning, {left.equation} rolls are left."]
    return WordProblem(question, steps, left)


def generate_field_trip(sampler: ValueSampler) -> WordProblem:
    classes = sampler.draw_count(3, 9)
    size = sampler.draw_count(21, 32)
    adults = sampler.draw_count(6, 20)
    seats = sampler.draw_count(8, 16)
    students = to_count(classes * size)
    people = to_count(students + adults)
    vans = to_count(people / seats)
    question = (
        f"A school sends {classes} classes of {size} students on a trip, along with {adults} adults. Each minibus has "
        f"{seats} passenger seats. How many minibuses does the school fill?"
    )
    steps = [
        f"There are {students.equation} students.",
        f"With the adults, {people.equation} people are going.",
        f"They fill {vans.equation} minibuses.",
    ]
    return WordProblem(question, steps, vans)


def generate_library_books(sampler: ValueSampler) -> WordProblem:
    start = sampler.draw_count(1200, 4800, 50)
    lent = sampler.draw_count(150, 600)
    returned = sampler.draw_count(40, 140)
    boxes = sampler.draw_count(3, 9)
    per_box = sampler.draw_count(15, 40, 5)
    after_loans = to_count(start - lent)
    after_returns = to_count(after_loans + returned)
    donated = to_count(boxes * per_box)
    now = to_count(after_returns + donated)
    question = (
        f"A library has {start} books on its shelves. During the week it lends out {lent} and gets {returned} back. It "
        f"also shelves {boxes} donated boxes of {per_box} books each. How many books are on the shelves now?"
    )
    steps = [
        f"After the loans there are {after_loans.equation} books.",
        f"The returns bring that to {after_returns.equation} books.",
        f"The boxes hold {donated.equation} books.",
        f"So the shelves now hold {now.equation} books.",
    ]
    return WordProblem(question, steps, now)


def generate_sticker_albums(sampler: ValueSampler) -> WordProblem:
    first, second, third = sampler.draw_names(3)
    base = sampler.draw_count(14, 60)
    factor = sampler.draw_count(2, 5)
    fewer = sampler.draw_count(6, 25)
    middle = to_count(base * factor)
    last = to_count(middle - fewer)
    total = to_count(base + middle + last)
    question = (
        f"{first} has {base} stickers. {second} has {factor} times as many as {first}, and {third} has {fewer} fewer "
        f"than {second}. How many stickers do they have altogether?"
    )
    steps = [
        f"{second} has {middle.equation} stickers.",
        f"{third} has {last.equation} stickers.",
        f"Altogether they have {total.equation} stickers.",
    ]
    return WordProblem(question, steps, total)


def generate_egg_cartons(sampler: ValueSampler) -> WordProblem:
    hens = sampler.draw_count(18, 70)
    eggs = sampler.draw_count(4, 6)
    cracked = sampler.draw_count(3, 14)
    per_carton = sampler.draw_count(6, 12, 6)
    laid = to_count(hens * eggs)
    good = to_count(laid - cracked)
    cartons = to_count(good / per_carton)
    question = (
        f"A farm keeps {hens} hens, and each lays {eggs} eggs a week. This week {cracked} eggs crack. The rest go into "
        f"cartons of {per_carton}. How many cartons are filled?"
    )
    steps = [
        f"The hens lay {laid.equation} eggs.",
        f"Without the cracked eggs there are {good.equation}.",
        f"That fills {cartons.equation} cartons.",
    ]
    return WordProblem(question, steps, cartons)


def generate_theater_seats(sampler: ValueSampler) -> WordProblem:
    rows = sampler.draw_count(14, 40)
    per_row = sampler.draw_count(15, 40, 5)
    share = sampler.draw_percent(55, 90)
    seats = to_count(rows * per_row)
    taken = to_count(seats * share)
    empty = to_count(seats - taken)
    question = (
        f"A theater has {rows} rows of {per_row} seats. Tonight {share} of the seats are taken. How many seats are "
        "empty?"
    )
    steps = [
        f"The theater has {seats.equation} seats.",
        f"Of those, {taken.equation} are taken.",
        f"That leaves {empty.equation} empty seats.",
    ]
    return WordProblem(question, steps, empty)


def generate_reading_plan(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    pages = sampler.draw_count(220, 520)
    daily = sampler.draw_count(12, 30)
    days = sampler.draw_count(3, 8)
    faster = sampler.draw_count(15, 45, 5)
    read = to_count(daily * days)
    left = to_count(pages - read)
    needed = to_count(left / faster)
    question = (
        f"{name} is reading a novel of {pages} pages and has read {daily} pages a day for {days} days. From now on "
        f"{name} will read {faster} pages a day. How many more days will it take to finish?"
    )
    steps = [
        f"So far {name} has read {read.equation} pages.",
        f"There are {left.equation} pages to go.",
        f"Finishing takes {needed.equation} more days.",
    ]
    return WordProblem(question, steps, needed)


def generate_orchard_harvest(sampler: ValueSampler) -> WordProblem:
    trees = sampler.draw_count(20, 80, 5)
    per_tree = sampler.draw_count(80, 200, 20)
    share = sampler.draw_percent(5, 20)
    per_crate = sampler.draw_count(20, 60, 10)
    picked = to_count(trees * per_tree)
    bruised = to_count(picked * share)
    good = to_count(picked - bruised)
    crates = to_count(good / per_crate)
    question = (
        f"An orchard has {trees} trees that each give {per_tree} apples. Sorting shows that {share} of the apples are "
        f"bruised. The others are packed {per_crate} to a crate. How many crates are packed?"
    )
    steps = [
        f"The harvest is {picked.equation} apples.",
        f"The number of bruised apples is {bruised.equation}.",
        f"That leaves {good.equation} good apples.",
        f"They are packed into {crates.equation} crates.",
    ]
    return WordProblem(question, steps, crates)


def generate_town_election(sampler: ValueSampler) -> WordProblem:
    voters = sampler.draw_count(4000, 30000, 500)
    turnout = sampler.draw_percent(40, 80)
    share = sampler.draw_percent(55, 70)
    cast = to_count(voters * turnout)
    winner = to_count(cast * share)
    loser = to_count(cast - winner)
    margin = to_count(winner - loser)
    question = (
        f"A town has {voters} registered voters, and {turnout} of them vote for mayor. The winner gets {share} of the "
        "votes, and the only other candidate gets the rest. By how many votes does the winner lead?"
    )
    steps = [
        f"The number of votes cast is {cast.equation}.",
        f"The winner gets {winner.equation} votes.",
        f"The other candidate gets {loser.equation} votes.",
        f"The lead is {margin.equation} votes.",
    ]
    return WordProblem(question, steps, margin)


def generate_bus_passengers(sampler: ValueSampler) -> WordProblem:
    start = sampler.draw_count(22, 48)
    alighting = sampler.draw_count(5, 18)
    boarding = sampler.draw_count(4, 19)
    later = sampler.draw_count(6, 20)
    first = to_count(start - alighting + boarding)
    second = to_count(first - later)
    question = (
        f"A bus leaves the station with {start} passengers. At the market, {alighting} get off and {boarding} get on. "
        f"At the hospital, {later} more get off. How many passengers are still on the bus?"
    )
    steps = [
        f"After the market the bus carries {first.equation} passengers.",
        f"After the hospital it carries {second.equation} passengers.",
    ]
    return WordProblem(question, steps, second)


def generate_party_bags(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    packs = sampler.draw_count(4, 9)
    per_pack = sampler.draw_count(15, 40)
    set_aside = sampler.draw_count(4, 20)
    guests = sampler.draw_count(6, 14)
    bought = to_count(packs * per_pack)
    shared = to_count(bought - set_aside)
    per_guest = to_count(shared / guests)
    question = (
        f"{name} buys {packs} packs of {per_pack} candies for a party, sets {set_aside} candies aside, and shares the "
        f"rest equally among {guests} guests. How many candies does each guest get?"
    )
    steps = [
        f"{name} buys {bought.equation} candies.",
        f"There are {shared.equation} candies to share.",
        f"Each guest gets {per_guest.equation} candies.",
    ]
    return WordProblem(question, steps, per_guest)


def generate_quiz_score(sampler: ValueSampler) -> WordProblem:
    name = sampler.draw_name()
    easy = sampler.draw_count(8, 20)
    easy_points = sampler.draw_count(2, 4)
    hard = sampler.draw_count(3, 9)
    hard_points = sampler.draw_count(5, 10)
    wrong = sampler.draw_count(2, 7)
    penalty = sampler.draw_count(2, 3)
    from_easy = to_count(easy * easy_points)
    from_hard = to_count(hard * hard_points)
    won = to_count(from_easy + from_hard)
    lost = to_count(wrong * penalty)
    score = to_count(won - lost)
    question = (
        f"In a quiz, an easy question is worth {easy_points} points, a hard question is worth {hard_points}, and a "
        f"wrong answer costs {penalty}. {name} gets {easy} easy and {hard} hard questions right, and {wrong} questions "
        "wrong. What is the score?"
    )
    steps = [
        f"The easy questions earn {from_easy.equation} points.",
        f"The hard questions earn {from_hard.equation} points.",
        f"Together that is {won.equation} points.",
        f"The wrong answers cost {lost.equation} points.",
        f"{name} scores {score.equation} points.",
    ]
    return WordProblem(question, steps, score)


def generate_family_ages(sampler: ValueSampler) -> WordProblem:
    child, cousin = sampler.draw_names(2)
    age = sampler.draw_count(8, 13)
    factor = sampler.draw_count(3, 5)
    gap = sampler.draw_count(9, 19)
    years = sampler.draw_count(4, 12)
    uncle = to_count(age * factor)
    cousin_now = to_count(uncle - gap)
    cousin_later = to_count(cousin_now + years)
    question = (
        f"{child} is {age} years old, and {child}'s uncle is {factor} times as old. Their neighbor {cousin} is {gap} "
        f"years younger than the uncle. How old will {cousin} be in {years} years?"
    )
    steps = [
        f"The uncle is {uncle.equation} years old.",
        f"{cousin} is now {cousin_now.equation} years old.",
        f"In {years} years {cousin} will be {cousin_later.equation} years old.",
    ]
    return WordProblem(question, steps, cousin_later)
