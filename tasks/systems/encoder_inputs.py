from tasks.systems.objective import cheapest_packing as cheapest_packing
