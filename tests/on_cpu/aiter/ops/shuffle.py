def shuffle_weight(x, layout):
    x = x.clone()
    x.is_shuffled = True
    return x
