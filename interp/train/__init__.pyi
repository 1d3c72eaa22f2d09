from .config import CriticConfig as CriticConfig
from .config import DPOConfig as DPOConfig
from .config import MathsConfig as MathsConfig
from .config import ToolsConfig as ToolsConfig
from .config import WarmupConfig as WarmupConfig
from .config import WorkedConfig as WorkedConfig
from .monitor import DriftMonitor as DriftMonitor
from .running import train as train
