// Video4Linux capture: the part of the kernel's interface that a camera needs, under the kernel's names.
// A request's number holds the size of its argument, so it is computed where the request is made.

struct v4l2_capability {
    char driver[16];
    char card[32];
    char bus_info[32];
    uint32_t version;
    uint32_t capabilities;
    uint32_t device_caps;
    uint32_t reserved[3];
};

struct v4l2_fmtdesc {
    uint32_t index;
    uint32_t type;
    uint32_t flags;
    char description[32];
    uint32_t pixelformat;
    uint32_t mbus_code;
    uint32_t reserved[3];
};

struct v4l2_pix_format {
    uint32_t width;
    uint32_t height;
    uint32_t pixelformat;
    uint32_t field;
    uint32_t bytesperline;
    uint32_t sizeimage;
    uint32_t colorspace;
    uint32_t priv;
    uint32_t flags;
    uint32_t ycbcr_enc;
    uint32_t quantization;
    uint32_t xfer_func;
};

struct v4l2_plane_pix_format {
    uint32_t sizeimage;
    uint32_t bytesperline;
    uint16_t reserved[6];
};

struct v4l2_pix_format_mplane {
    uint32_t width;
    uint32_t height;
    uint32_t pixelformat;
    uint32_t field;
    uint32_t colorspace;
    struct v4l2_plane_pix_format plane_fmt[8];
    uint8_t num_planes;
    uint8_t flags;
    uint8_t ycbcr_enc;
    uint8_t quantization;
    uint8_t xfer_func;
    uint8_t reserved[7];
};

union v4l2_format_choice {
    struct v4l2_pix_format pix;
    struct v4l2_pix_format_mplane pix_mp;
    uint8_t raw_data[200];
    void *win;  // the overlay's format holds pointers, which align the union
};

struct v4l2_format {
    uint32_t type;
    union v4l2_format_choice fmt;
};

struct v4l2_fract {
    uint32_t numerator;
    uint32_t denominator;
};

struct v4l2_frmivalenum {
    uint32_t index;
    uint32_t pixel_format;
    uint32_t width;
    uint32_t height;
    uint32_t type;
    struct v4l2_fract discrete;  // of a range of intervals, the shortest
    struct v4l2_fract _rest_of_range[2];
    uint32_t reserved[2];
};

struct v4l2_captureparm {
    uint32_t capability;
    uint32_t capturemode;
    struct v4l2_fract timeperframe;
    uint32_t extendedmode;
    uint32_t readbuffers;
    uint32_t reserved[4];
};

union v4l2_streamparm_choice {
    struct v4l2_captureparm capture;
    uint8_t raw_data[200];
};

struct v4l2_streamparm {
    uint32_t type;
    union v4l2_streamparm_choice parm;
};

struct v4l2_requestbuffers {
    uint32_t count;
    uint32_t type;
    uint32_t memory;
    uint32_t capabilities;
    uint32_t _reserved;
};

union v4l2_plane_place {
    uint32_t mem_offset;
    unsigned long userptr;
};

struct v4l2_plane {
    uint32_t bytesused;
    uint32_t length;
    union v4l2_plane_place m;
    uint32_t data_offset;
    uint32_t reserved[11];
};

// A 32-bit process asks with 32-bit time, which old and new kernels both answer.
struct v4l2_timeval {
    long tv_sec;
    long tv_usec;
};

union v4l2_buffer_place {
    uint32_t offset;
    struct v4l2_plane *planes;
};

struct v4l2_buffer {
    uint32_t index;
    uint32_t type;
    uint32_t bytesused;
    uint32_t flags;
    uint32_t field;
    struct v4l2_timeval timestamp;
    uint32_t timecode[4];
    uint32_t sequence;
    uint32_t memory;
    union v4l2_buffer_place m;
    uint32_t length;
    uint32_t reserved2;
    int32_t request_fd;
};

struct v4l2_exportbuffer {
    uint32_t type;
    uint32_t index;
    uint32_t plane;
    uint32_t flags;
    int32_t fd;
    uint32_t reserved[11];
};
