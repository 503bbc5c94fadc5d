import numpy as np

def bands(data: np.ndarray, offsets: np.ndarray, lenders: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]: ...
def alike(
    queries: np.ndarray,
    indexed: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    bars: np.ndarray,
    most: int,
    only_first: bool,
) -> tuple[np.ndarray, int]: ...
