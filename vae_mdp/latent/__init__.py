"""What training leaves behind: the controller and the latent MDP. No TensorFlow from here on."""
