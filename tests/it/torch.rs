//! PyTorch's launchers, and `--torch`.
