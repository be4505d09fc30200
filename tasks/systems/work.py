from tasks.systems.facts import FineTuning as FineTuning
from tasks.systems.facts import Lstm as Lstm
from tasks.systems.facts import Work as Work
