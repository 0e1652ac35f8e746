#include "tracing/python.h"

#include "base/lock.h"
#include "base/map.h"
#include "base/message.h"
#include "driver/lookup.h"
#include "process/state.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_FRAMES 128
#define NAME_BYTES 1024

/* Offsets that every known version shares. */
#define OBJECT_TYPE        8
#define TYPE_BASIC_SIZE    32
#define STRING_LENGTH      16
#define STRING_STATE       32
#define THREAD_INTERPRETER 16 /* from 3.11 */

/* A frame with this owner, or from 3.14 the next, only marks an entry to the interpreter. */
#define OWNED_BY_C 3
/* From 3.14, the low bits of a frame's reference to its code say whether it is counted. */
#define REFERENCE_TAG ((uintptr_t)3)

/*
 * The others, as offsetof() gives them with each version's headers, for x86-64 and aarch64 alike.
 * 0 is "has none".
 */
static const struct layout {
    int minor;
    /* In the thread's state; the last, in a cframe if any. */
    uint8_t thread_id, cframe, first_frame;
    uint8_t previous, code, position, owner; /* in a frame */
    /* Of a code object; its instructions follow it. */
    uint8_t code_size, first_line, version, file, name;
    uint8_t ascii_text, other_text; /* in a string */
} layouts[] = {
    {10, 176, 0, 24, 24, 32, 96, 0, 176, 40, 0, 104, 112, 48, 72},
    {11, 152, 56, 8, 48, 32, 56, 0, 184, 72, 0, 112, 120, 48, 72},
    {12, 136, 56, 0, 8, 0, 56, 70, 192, 68, 92, 112, 120, 40, 56},
    {13, 152, 0, 72, 8, 0, 56, 70, 200, 68, 92, 112, 120, 40, 56},
    {14, 152, 0, 72, 8, 0, 56, 74, 208, 68, 92, 112, 120, 40, 56},
};

struct interpreter {
    const struct layout *layout; /* NULL if there is none that we know */
    const char *code_type, *string_type;
    const char *(*this_thread)(void), *(*main_interpreter)(void);
    int (*is_finalizing)(void), (*holds_gil)(void);
    int (*line_at)(const char *code, int offset);
    /* From 3.11. */
    int (*location_at)(const char *code, int offset, int *line, int *, int *, int *);
};

/* Each thread has a copy, so that reading it needs no lock. */
static _Thread_local struct interpreter python;
static _Thread_local bool copied;

static void *symbol(const char *name)
{
    return gp_next_dlsym()(RTLD_DEFAULT, name);
}

/* 0 for a pre-release. */
static int minor_version(const char *(*get_version)(void))
{
    static struct gp_lock lock = GP_LOCK_INITIALIZER(GP_RANK_LEAF);
    const unsigned long *packed = symbol("Py_Version"); /* from 3.11; 3.12.1 is 0x030c01f0 */
    int minor = 0, micro;
    char after = 0;

    if (packed)
        return (*packed & 0xff0000f0) == 0x030000f0 ? (int)(*packed >> 16 & 0xff) : 0;
    dlerror();
    /* Each call of Py_GetVersion() may rewrite the text that it gives. */
    gp_lock(&lock);
    sscanf(get_version(), "3.%d.%d%c", &minor, &micro, &after);
    gp_unlock(&lock);
    return after == ' ' || after == '+' ? minor : 0;
}

static void find_interpreter(void)
{
    const char *(*get_version)(void) = symbol("Py_GetVersion");
    /*
     * Debugging and free-threaded builds lay their objects out otherwise. So does one that traces
     * references, before 3.13, which the check of a code object's size refuses.
     */
    bool is_unusual = symbol("_Py_NegativeRefcount") || symbol("_Py_MergeZeroLocalRefcount");

    python = (struct interpreter){
        .code_type = symbol("PyCode_Type"),
        .string_type = symbol("PyUnicode_Type"),
        .this_thread = symbol("PyGILState_GetThisThreadState"),
        .main_interpreter = symbol("PyInterpreterState_Main"),
        .is_finalizing = symbol(symbol("Py_IsFinalizing") ? "Py_IsFinalizing" : "_Py_IsFinalizing"),
        .holds_gil = symbol("PyGILState_Check"),
        .line_at = symbol("PyCode_Addr2Line"),
        .location_at = symbol("PyCode_Addr2Location"),
    };
    dlerror();
    if (!get_version)
        return;
    int minor = minor_version(get_version);
    bool is_whole = python.code_type && python.string_type && python.this_thread &&
                    python.main_interpreter && python.is_finalizing && python.line_at;
    for (size_t i = 0; i < GP_COUNT(layouts) && is_whole && !is_unusual; i++)
        if (layouts[i].minor == minor &&
            *(const size_t *)(python.code_type + TYPE_BASIC_SIZE) == layouts[i].code_size)
            python.layout = &layouts[i];
    if (!python.layout && gp_shim_flags->stacks == GP_STACKS_PYTHON)
        GP_SAY_ONCE("trace_stacks knows only ordinary builds of Python 3.10 to 3.14, so this job's "
                    "stacks are native ones");
}

/*
 * Looks the interpreter up once per process: dlsym takes the loader's lock, whose holder may be
 * waiting for this thread.
 */
__attribute__((cold, noinline)) static void copy_interpreter(void)
{
    static struct interpreter found;
    static atomic_flag taken;
    static atomic_bool is_found;

    copied = true;
    if (is_found) {
        python = found;
        return;
    }
    find_interpreter();
    if (!atomic_flag_test_and_set(&taken)) {
        found = python;
        is_found = true;
    }
}

bool gp_python_holds_gil(void)
{
    if (!copied)
        copy_interpreter();
    return python.holds_gil && python.this_thread && python.this_thread() && python.holds_gil();
}

/* A thread's frames, from the innermost. */
struct walk {
    struct layout layout;
    const int *probe; /* a pipe, until the layout is verified; then NULL */
    const char *next;
    int steps, count;
    bool is_foreign; /* what was read does not match the layout */
};

struct frame {
    const char *code, *file, *name;
    int first_line, offset;
};

/* Through a pipe, a bad pointer gives EFAULT, not a crash. */
static bool peek(const struct walk *walk, const char *object, size_t offset, void *to, size_t size)
{
    if (!object)
        return false;
    if (!walk->probe)
        return memcpy(to, object + offset, size);
    return write(walk->probe[1], object + offset, size) == (ssize_t)size &&
           read(walk->probe[0], to, size) == (ssize_t)size;
}

static const char *pointer_in(const struct walk *walk, const char *object, size_t offset)
{
    const char *pointer = NULL;
    return peek(walk, object, offset, &pointer, sizeof pointer) ? pointer : NULL;
}

static struct walk begin_walk(const int *probe)
{
    struct walk walk = {*python.layout, .probe = probe};
    const char *thread = python.is_finalizing() ? NULL : python.this_thread();

    walk.is_foreign =
        thread && pointer_in(&walk, thread, walk.layout.thread_id) != (const char *)pthread_self();
    /* Each subinterpreter numbers its code objects anew. */
    if (walk.layout.version &&
        pointer_in(&walk, thread, THREAD_INTERPRETER) != python.main_interpreter())
        walk.layout.version = 0;
    if (walk.layout.cframe && !walk.is_foreign)
        thread = pointer_in(&walk, thread, walk.layout.cframe);
    walk.next = walk.is_foreign ? NULL : pointer_in(&walk, thread, walk.layout.first_frame);
    return walk;
}

static bool read_frame(const struct walk *walk, const char *raw, struct frame *frame)
{
    const struct layout *layout = &walk->layout;
    const char *code = (char *)((uintptr_t)pointer_in(walk, raw, layout->code) & ~REFERENCE_TAG);

    if (pointer_in(walk, code, OBJECT_TYPE) != python.code_type)
        return false;
    *frame = (struct frame){code, .file = pointer_in(walk, code, layout->file),
                            .name = pointer_in(walk, code, layout->name)};
    if (layout->minor > 10)
        frame->offset = (int)((uintptr_t)pointer_in(walk, raw, layout->position) - (uintptr_t)code -
                              layout->code_size);
    else if (peek(walk, raw, layout->position, &frame->offset, sizeof frame->offset))
        frame->offset *= 2;
    return peek(walk, code, layout->first_line, &frame->first_line, sizeof frame->first_line);
}

/* Call this before reading the frame's file or name. */
static bool has_names(struct walk *walk, const struct frame *frame)
{
    walk->is_foreign = pointer_in(walk, frame->file, OBJECT_TYPE) != python.string_type ||
                       pointer_in(walk, frame->name, OBJECT_TYPE) != python.string_type;
    return !walk->is_foreign;
}

/* From 3.13, a constructor may return through code whose file and name are both "__init__". */
static bool is_trampoline(const struct frame *frame)
{
    return frame->file == frame->name && frame->first_line == 0;
}

static bool next_frame(struct walk *walk, struct frame *frame)
{
    /* An interpreter that is ending frees the frames of its other threads, running or not. */
    while (walk->next && walk->count < MAX_FRAMES && walk->steps++ < 2 * MAX_FRAMES &&
           !python.is_finalizing()) {
        const char *raw = walk->next;
        char owner = 0;
        if (walk->layout.owner)
            peek(walk, raw, walk->layout.owner, &owner, 1);
        walk->next = pointer_in(walk, raw, walk->layout.previous);
        if (owner >= OWNED_BY_C)
            continue;
        if ((walk->is_foreign = !read_frame(walk, raw, frame)))
            return false;
        if (!is_trampoline(frame))
            return ++walk->count;
    }
    return false;
}

/* Any thread may do it. One that never has frames, such as PyTorch's for backward, cannot tell. */
static atomic_bool is_verified;

__attribute__((cold, noinline)) static bool verify_layout(void)
{
    int probe[2];

    if (python.is_finalizing() || !python.this_thread() || pipe2(probe, O_CLOEXEC | O_NONBLOCK))
        return false;
    struct walk walk = begin_walk(probe);
    for (struct frame frame; next_frame(&walk, &frame) && has_names(&walk, &frame);)
        continue;
    close(probe[0]);
    close(probe[1]);
    if (walk.is_foreign) {
        python.layout = NULL;
        GP_SAY_ONCE(
            "this Python's frames are not as trace_stacks expects, so its stacks are native ones");
    } else if (walk.count > 0) {
        is_verified = true;
    }
    return python.layout && is_verified;
}

static bool can_walk(void)
{
    if (GP_UNLIKELY(!copied))
        copy_interpreter();
    return python.layout && (is_verified || verify_layout());
}

struct string {
    const char *characters;
    size_t width, length;
};

static struct string string_at(const char *object)
{
    uint8_t state = object[STRING_STATE];
    bool is_compact = state & 0x20, is_ascii = state & 0x40;

    return (struct string){object +
                               (is_ascii ? python.layout->ascii_text : python.layout->other_text),
                           gp_min(state >> 2 & 7, sizeof(uint32_t)),
                           is_compact ? *(const size_t *)(object + STRING_LENGTH) : 0};
}

/*
 * Hashes a string's last 16 bytes, which is where paths and names differ. For a short string, they
 * begin in its header.
 */
static uint64_t fingerprint(const char *object)
{
    struct string string = string_at(object);
    uint64_t words[2];

    memcpy(words, string.characters + string.length * string.width - sizeof words, sizeof words);
    return gp_fold(words[0] + string.length, words[1]);
}

/*
 * Reading the names is most of a frame's cost, so from 3.12 the hash is cached under the code's
 * co_version. That is unique within an interpreter, and 0 means none.
 */
static uint32_t hash_of_names(struct walk *walk, const struct frame *frame)
{
    static _Atomic uint64_t cache[1024]; /* the version in the high half, the hash in the low */
    uint32_t version = 0;

    if (walk->layout.version)
        peek(walk, frame->code, walk->layout.version, &version, sizeof version);
    _Atomic uint64_t *slot = &cache[version % GP_COUNT(cache)];
    uint64_t cached = atomic_load_explicit(slot, memory_order_relaxed);
    if (version && cached >> 32 == version)
        return (uint32_t)cached;
    if (!has_names(walk, frame))
        return 0;

    uint32_t hash = fingerprint(frame->file) + frame->first_line + 3 * fingerprint(frame->name);
    if (version)
        atomic_store_explicit(slot, (uint64_t)version << 32 | hash, memory_order_relaxed);
    return hash;
}

GP_HOT uint64_t gp_python_hash(void)
{
    uint64_t hash = 0;

    if (!can_walk())
        return 0;
    struct walk walk = begin_walk(NULL);
    /* Code objects are freed and their addresses reused, so hash the names too. */
    for (struct frame frame; next_frame(&walk, &frame);) {
        uint64_t place = (uintptr_t)frame.code ^ (uint64_t)frame.offset << 47;
        hash = gp_fold(hash + place, hash_of_names(&walk, &frame));
    }
    return hash;
}

static char *put_utf8(char *at, uint32_t code)
{
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

    *at++ = (char)(more ? 0xff80 >> more | code >> 6 * more : code);
    while (more-- > 0)
        *at++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    return at;
}

/* Python's own conversion would allocate. */
static const char *text_of(const char *object, char text[static NAME_BYTES])
{
    struct string string = string_at(object);
    char *at = text;

    for (size_t i = 0; i < string.length && at < text + NAME_BYTES - 5; i++) {
        uint32_t code = 0;
        memcpy(&code, string.characters + i * string.width, string.width);
        at = put_utf8(at, code);
    }
    *at = '\0';
    return text;
}

/* Later versions' line_at() reads tables that another thread's profiler may be rebuilding. */
static int line_of(const struct frame *frame)
{
    int line = 0, unused;

    if (!python.location_at)
        return python.line_at(frame->code, frame->offset);
    python.location_at(frame->code, frame->offset, &line, &unused, &unused, &unused);
    return line;
}

void gp_python_each_frame(gp_python_visitor *visit, void *context)
{
    char file[NAME_BYTES], name[NAME_BYTES];

    if (!can_walk())
        return;
    struct walk walk = begin_walk(NULL);
    for (struct frame frame; next_frame(&walk, &frame) && has_names(&walk, &frame);) {
        int line = line_of(&frame);
        visit(context, (struct gp_place){text_of(frame.name, name), text_of(frame.file, file),
                                         line > 0 ? line : 0});
    }
}

uintptr_t gp_python_address(void)
{
    return python.layout ? (uintptr_t)python.line_at : 0;
}
