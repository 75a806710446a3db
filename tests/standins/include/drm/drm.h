/* linux/kfd_ioctl.h includes this header, which Debian does not ship, and needs only these from it. */
#include <linux/ioctl.h>
#include <linux/types.h>
