"""The import operation, which adds replies from a file, such as a survey's, to a store.

`replies.py` turns the file's rows into replies, with the help of the modules for particular
formats. `temporary_store.py` checks them and writes them to a temporary store, which `importer.py`
then merges into the user's.
"""
