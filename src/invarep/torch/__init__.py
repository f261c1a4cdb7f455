"""Fitted encoders and erasers as PyTorch modules, and the measures of dependence as losses."""

try:
    from invarep.torch.losses import dep_loss, hsic_loss
    from invarep.torch.modules import as_module
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        'invarep.torch needs PyTorch. Run pip install ".[torch]" in your clone of invarep.',
        name="torch",
    ) from error

__all__ = ["as_module", "dep_loss", "hsic_loss"]
