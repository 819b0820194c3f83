"""How do these runs differ, why, and are they still right?"""
