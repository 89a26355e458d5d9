"""From stored replies to tables. Needs the store only: no Ray, no network, no study file."""
