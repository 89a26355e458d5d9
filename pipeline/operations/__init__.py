"""What a user can do, each written once. The commands and the Python API are adapters over it."""
