"""The four services, and the transport and security that they share. They translate; `splitrange` computes."""
