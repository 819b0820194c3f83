"""What do the tools of this agent cost to offer, and how well are they described?"""
