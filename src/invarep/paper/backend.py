"""PyTorch is optional. Modules that import it are loaded only after this check."""

from invarep._errors import InputError


def check_torch(device: str) -> None:
    """Refuse at once if PyTorch is missing or cannot compute on `device`."""
    try:
        import torch
    except ImportError as error:
        raise InputError(
            "Training the paper's networks needs PyTorch. "
            'Run pip install ".[paper]" in your clone of invarep.'
        ) from error
    try:
        torch.zeros(1, device=device).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:  # it varies with the device
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"PyTorch cannot use the device {device!r}: {reason}. Try 'cpu'."
        ) from None
