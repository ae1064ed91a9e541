"""Any environment that rltrain opens, behind the interfaces of Gymnasium and PettingZoo."""
