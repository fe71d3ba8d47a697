"""DeepSC: text sent as learned symbols (Xie, Qin, Li and Juang, 2021)."""
