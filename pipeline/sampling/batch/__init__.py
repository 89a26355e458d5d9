"""Drawing through providers' batch APIs, from the driver alone. It needs no Ray."""
