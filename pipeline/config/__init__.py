"""Reading and validating YAML that people type. Model entries and study files are built on it."""
