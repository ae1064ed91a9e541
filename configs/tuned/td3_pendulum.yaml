# Swing a pendulum up with TD3. A small network is enough.
env_settings:
  env: gym:Pendulum-v1
  num_envs: 4
behaviors:
  Pendulum:
    trainer_type: td3
    hyperparameters:
      learning_rate: 2.0e-3
      learning_rate_schedule: linear
      tau: 0.01
    network_settings:
      hidden_units: 64
    reward_signals:
      extrinsic: {gamma: 0.98}
    max_steps: 20000
    summary_freq: 1000
