"""What would make this traffic cheaper, and by how much?"""
