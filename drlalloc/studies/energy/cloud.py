"""The servers, what they draw and what that costs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# Demands are whole millionths of a server, so that reserving and releasing are exact.
SERVER = 1_000_000
VM_TYPES = 3
MAX_PRICE = 1_000_000
HOUR = 3600
# A slot divides an hour, so that no price changes within one.
SLOT_SECONDS = tuple(seconds for seconds in range(1, HOUR + 1) if HOUR % seconds == 0)

# Power of one server, in units of 0.1 kW: static while it is on, linear up to the knee, quadratic above.
STATIC_POWER = 1.0
LINEAR_POWER = 0.5
QUADRATIC_POWER = 10.0
KNEE = 0.7
KW_PER_UNIT = 0.1

# Cents per kWh for each hour of the day: Ontario's summer weekday tariff of 2018.
ONTARIO_TARIFF: tuple[float, ...] = (6.5,) * 7 + (9.4,) * 4 + (13.2,) * 6 + (9.4,) * 2 + (6.5,) * 5


@dataclass(frozen=True)
class Cloud:
    """Equal servers in equal farms. Server s is in farm s // farm_size and runs every VM type but s mod 3."""

    servers: int = 20
    farms: int = 4
    tariff: tuple[float, ...] = ONTARIO_TARIFF  # time-of-use price of each hour, repeated for ever
    low_rate: float = 5.91  # real-time price while the total power is under the threshold
    high_rate: float = 8.27
    threshold_kw: float = 0.05  # per server
    slot_seconds: int = HOUR

    @property
    def slots_per_hour(self) -> int:
        return HOUR // self.slot_seconds

    @property
    def farm_size(self) -> int:
        return self.servers // self.farms

    @property
    def threshold(self) -> float:
        """Total power, in units, from which the whole load pays the high rate."""
        return self.threshold_kw * self.servers / KW_PER_UNIT

    def time_of_use(self, slots: int) -> NDArray[np.float64]:
        hours = np.arange(slots) // self.slots_per_hour
        return np.array(self.tariff, dtype=np.float64)[hours % len(self.tariff)]

    def kilowatt_hours(self, power: NDArray[np.float64]) -> NDArray[np.float64]:
        """The energy of each slot, given its total power."""
        return KW_PER_UNIT * power / self.slots_per_hour

    def slot_costs(self, power: NDArray[np.float64]) -> NDArray[np.float64]:
        """Cents for each slot from slot 0 on, given its total power."""
        # The margin keeps a sum that lands on the threshold from falling under it by rounding.
        real_time = np.where(power < self.threshold - 1e-9, self.low_rate, self.high_rate)
        return self.kilowatt_hours(power) * (self.time_of_use(len(power)) + real_time)


def server_power(utilisation: NDArray[np.float64]) -> NDArray[np.float64]:
    dynamic = (
        LINEAR_POWER * np.minimum(utilisation, KNEE)
        + QUADRATIC_POWER * np.maximum(utilisation - KNEE, 0) ** 2
    )
    return np.where(utilisation > 0, STATIC_POWER + dynamic, 0.0)
