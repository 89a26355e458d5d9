"""The plan: the cells that a study asks for, and those that it has to skip."""
