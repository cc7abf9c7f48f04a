"""The paper's experiments on attention heads: ablation (§5, App. L and P) and activation patching (App. Q).

`run` plans `tasks` for the stages in `measurer`. `metrics` and `head_statistics` summarize their records.
"""
