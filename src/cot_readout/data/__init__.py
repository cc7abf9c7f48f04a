"""Loads problems and model outputs from files, logs, the Hugging Face hub and built-in templates.

The entry point is `sources.load_data`. A row passes through these modules in order:

    files, formats, hub   Read the source into a `Row` with the source's field names.
    logs, layouts         Normalize the schemas of known logs and public datasets.
    field_inference       Infer the roles of nested and ambiguous fields from their values.
    columns               Assign a role, such as `question` or `gold`, to each field.
    raw_records           Validate the values and convert them to a `RawRecord`.
    spreadsheets          Recognize rows of totals and negative numbers in accounting formats.
    gold_answers          Parse the gold answer and choose its `AnswerKind`.
    model_answers         Detect a gold column that holds the model's answers.
    clusters              Make the ids unique, and group the outputs for one problem.
    dataset_builder       Build each `Item`, and collect the items in a `Dataset`.
"""
