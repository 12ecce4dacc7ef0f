// Rockchip's 2D engine: the part of the multi-core driver's interface that scaling a picture needs, under its names.
// The layouts are the same for 32-bit and 64-bit programs. Fields that stay zero are covered by `unused_` ones.

#define RGA_IOC_GET_DRVIER_VERSION 0x801c7201  // struct rga_version_t
#define RGA_IOC_GET_HW_VERSION 0x80907202      // struct rga_hw_versions_t
#define RGA_IOC_IMPORT_BUFFER 0xc0107203       // struct rga_buffer_pool
#define RGA_IOC_RELEASE_BUFFER 0x40107204      // struct rga_buffer_pool
#define RGA_BLIT_SYNC 0x5017                   // struct rga_req. Returns when the task is done

struct rga_version_t {
    uint32_t major;
    uint32_t minor;
    uint32_t revision;
    char str[16];
};

struct rga_hw_versions_t {
    struct rga_version_t version[5];
    uint32_t size;  // how many cores
};

struct rga_external_buffer {
    uint64_t memory;  // an fd
    uint32_t type;    // 0 for a dma-buf
    uint32_t handle;
    uint32_t unused_16[3];
    uint32_t size;
    uint8_t unused_32[256];
};

struct rga_buffer_pool {
    uint64_t buffers;  // the address of that many struct rga_external_buffer
    uint32_t size;
};

struct rga_img_info_t {
    uint64_t yrgb_addr;  // a handle
    uint64_t uv_addr;
    uint64_t v_addr;
    uint32_t format;
    uint16_t act_w;  // the rectangle
    uint16_t act_h;
    uint16_t x_offset;
    uint16_t y_offset;
    uint16_t vir_w;  // pixels from one row to the next
    uint16_t vir_h;  // rows up to the next plane
    uint16_t unused_40[3];
    uint16_t rd_mode;  // 1 for linear memory
    uint16_t unused_48[4];
};

struct rga_rect_t {
    uint16_t xmin;
    uint16_t xmax;
    uint16_t ymin;
    uint16_t ymax;
};

struct rga_req {
    uint8_t render_mode;  // 0 to copy
    struct rga_img_info_t src;
    struct rga_img_info_t dst;
    uint8_t unused_120[72];
    struct rga_rect_t clip;
    int32_t sina;  // of the angle to turn by, times 65536
    int32_t cosa;
    uint8_t unused_208[2];
    uint8_t interp;  // the filters: across in the low half, down in the high half
    uint8_t unused_211[63];
    uint8_t yuv2rgb_mode;
    uint8_t unused_275;
    uint8_t rotate_mode;  // 0 for a plain copy, 1 to scale or turn
    uint8_t unused_277[71];
    int32_t in_fence_fd;
    uint8_t core;  // a mask, or 0 for any
    uint8_t unused_353[7];
    uint8_t handle_flag;
    uint8_t unused_361[83];
    uint32_t feature;
    uint8_t unused_448[56];
};
