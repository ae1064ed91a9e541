# A start for a Unity scene. Run it and press Play, or add --env with the path of a build.
# ML-Agents accepts this file too.
default_settings: # serves every behaviour in the scene; name one under `behaviors` to vary it
  trainer_type: ppo
  hyperparameters:
    batch_size: 128
    buffer_size: 2048
    learning_rate: 3.0e-4
  network_settings:
    normalize: true
    hidden_units: 128
    num_layers: 2
  time_horizon: 128
  max_steps: 500000
  summary_freq: 10000
