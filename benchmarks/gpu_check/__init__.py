"""`make gpu-check`: every recipe on a device, compared with the CPU and timed."""
