# Balance a pole with A2C. Larger batches than the default make it cheaper.
env_settings:
  env: gym:CartPole-v1
  num_envs: 32
behaviors:
  CartPole:
    trainer_type: a2c
    hyperparameters:
      batch_size: 1024
      learning_rate: 3.0e-3
      beta: 0.01
    network_settings:
      normalize: true
      hidden_units: 64
      activation: tanh
    reward_signals:
      extrinsic: {strength: 0.1}
    max_steps: 500000
    summary_freq: 20000
