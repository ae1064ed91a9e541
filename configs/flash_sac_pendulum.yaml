# FlashSAC swings a pendulum up in a few thousand steps.
env_settings:
  env: gym:Pendulum-v1
behaviors:
  Pendulum:
    trainer_type: flash_sac
    hyperparameters:
      steps_per_update: 2
    network_settings:
      normalize: true
      hidden_units: 64
      num_layers: 1  # residual blocks
      activation: relu
      critic_settings: {hidden_units: 128}
    max_steps: 6000
    summary_freq: 1000
