"""What did this traffic cost, and why did that change?"""
