"""Devices that share one optical model: frames follow the SLM's and the LEDs' state."""
