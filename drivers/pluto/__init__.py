"""Holoeye SLMs: through version 3 or 4 of the SLM Display SDK, or as a plain monitor."""
