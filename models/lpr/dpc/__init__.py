"""Differential phase contrast (DPC): phase from frames lit by halves of the bright field."""
