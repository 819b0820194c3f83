"""What did these turns do, and where did their money go?"""
