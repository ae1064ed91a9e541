# Three agents learn to cover three landmarks. Needs: pip install "rltrain[pettingzoo]" "mpe2<1.2"
env_settings:
  env: pettingzoo:mpe2.simple_spread_v3
  num_envs: 8
behaviors:
  agent:
    trainer_type: maddpg
    max_steps: 120000
    summary_freq: 10000
    evaluation: {interval: 20000, episodes: 240}
