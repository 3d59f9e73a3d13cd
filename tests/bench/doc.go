// Package bench measures a cloud controller manager against our budgets for requests, time,
// CPU and memory. It drives the program from outside, so MOORLINE_BIN may name a folder with
// any compatible openstack-cloud-controller-manager. Run it with "make bench".
package bench
