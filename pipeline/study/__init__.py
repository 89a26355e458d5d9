"""From a study file to the work that a sweep must do. Each subpackage builds on those before it.

- `file` reads and validates a study.
- `prompts` fills in a scenario's templates.
- `plan` lists the study's cells (model x scenario x variant), each with its prompts and settings.
- `reconcile` fits a plan into a store that may already hold results.

`listings` says which study files list what a store holds, and `min_effect_records` which of their
`min_effect` values count. They need none of the above, so that a command which only reads a store
does not have to load the study's validators.
"""
