"""What Gymnasium and PettingZoo share: spaces, masks, wrappers and the results of a step."""
