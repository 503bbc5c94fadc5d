def size(texts):
    return [{"words": len(text.split())} for text in texts]
