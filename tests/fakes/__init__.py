"""Strict fakes of the vendor SDKs and the LED boards. `rig.Rig` installs them."""
