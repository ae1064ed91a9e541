# MA-POCA teaches three agents to cover three landmarks. It needs `pip install "mpe2<1.2"`;
# later versions call the task simple_spread_v4.
env_settings:
  env: pettingzoo:mpe2.simple_spread_v3
  num_envs: 8
behaviors:
  agent:
    trainer_type: poca
    hyperparameters:
      batch_size: 128
      buffer_size: 1024
      learning_rate: 2.0e-3
      lambd: 0.8
    network_settings: {hidden_units: 64, normalize: true}
    reward_signals:
      extrinsic: {gamma: 0.9, strength: 0.1}  # the team's reward is the sum of its members'
    max_steps: 120000
    summary_freq: 10000
