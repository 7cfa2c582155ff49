// Package simulation holds only a test: 200 real servers and their clients, on a
// network in memory and the virtual clock.
package simulation
