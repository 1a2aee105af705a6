"""The SLM, the camera and the LED array: one interface each, real and simulated back ends."""
