// One module, so that nvcc and the driver each start once.
#include "attention.cu"
#include "delta_net.cu"
#include "experts.cu"
#include "matmul.cu"
#include "matvec.cu"
#include "rows.cu"
#include "sample.cu"
