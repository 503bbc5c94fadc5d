import numpy as np

def costs(
    data: np.ndarray,
    offsets: np.ndarray,
    moves: np.ndarray,
    first_moves: np.ndarray,
    features: np.ndarray,
    table: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]: ...
