"""LED arrays on a serial port."""
