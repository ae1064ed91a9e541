# Tune PPO for CartPole, from the default learning rate, batch and epochs. The best return is 500.
base: ../cartpole.yaml
set:
  behaviors.CartPole.max_steps: 30000
  behaviors.CartPole.hyperparameters: {buffer_size: 2048}
search:
  behaviors.CartPole.hyperparameters.learning_rate: {min: 1e-4, max: 1e-2, log: true}
  behaviors.CartPole.hyperparameters.num_epoch: {min: 2, max: 8}
  behaviors.CartPole.hyperparameters.batch_size: [128, 256, 1024]
budget: {trials: 12, minutes: 30}
seeds: 2
parallel: 2
