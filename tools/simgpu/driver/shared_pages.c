/*
 * The table of cuMemCreate memory that has been exported as a descriptor: a file beside
 * SIMGPU_CARD, or without one, a private file. Locks on it tell who holds each page. They belong
 * to open file descriptions, so the kernel drops them however a holder ends.
 *
 * An exported descriptor is a description of its own, positioned at the page's row and with a lock
 * on the row's *holder* byte. An importer keeps the description by mapping it. The creator locks
 * the row's *creator* byte for as long as the page is in its own usage of the card.
 */
#include "sim.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAGIC    "simpage"
#define HOLDERS  ((off_t)0)
#define CREATORS ((off_t)1 << 32)
#define MAX_ROWS ((off_t)1 << 31)
#define ROW      ((off_t)sizeof(struct sim_shared_page))

static char path[PATH_MAX]; /* empty if the card is not shared */
static int table = -1;

void sim_pages_locate(const char *card)
{
    snprintf(path, sizeof path, "%s.pages", card);
}

static bool lock_byte(int fd, short type, off_t byte)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    return fcntl(fd, F_OFD_SETLK, &range) == 0;
}

/* Narrows the rows from `*first` to `*end` to some that another description has locked, if any. */
static bool find_locked(int fd, off_t bytes, off_t *first, off_t *end)
{
    struct flock range = {
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = bytes + *first, .l_len = *end - *first};
    if (*first >= *end || fcntl(fd, F_OFD_GETLK, &range) != 0 || range.l_type == F_UNLCK)
        return false;
    off_t start = range.l_start - bytes;
    *first = start > *first ? start : *first;
    *end = start + range.l_len < *end ? start + range.l_len : *end;
    return true;
}

void sim_pages_abandon(void)
{
    if (table >= 0)
        close(table);
    table = -1;
}

static bool open_table(void)
{
    if (table >= 0)
        return true;
    table = path[0] ? open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600)
                    : memfd_create("simgpu-pages", MFD_CLOEXEC);
    if (table < 0)
        return false;
    fcntl(table, F_SETFL, O_APPEND);
    return true;
}

bool sim_pages_add(struct sim_shared_page page, uint64_t *row)
{
    memcpy(page.magic, MAGIC, sizeof page.magic);
    if (!open_table() || write(table, &page, sizeof page) != sizeof page)
        return false;
    *row = lseek(table, 0, SEEK_CUR) / ROW - 1;
    return lock_byte(table, F_RDLCK, CREATORS + (off_t)*row);
}

int sim_pages_hold(uint64_t row)
{
    char name[48];

    snprintf(name, sizeof name, "/proc/thread-self/fd/%d", table);
    int fd = open(name, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || (lseek(fd, (off_t)row * ROW, SEEK_SET) >= 0 &&
                   lock_byte(fd, F_RDLCK, HOLDERS + (off_t)row)))
        return fd;
    close(fd);
    return -1;
}

bool sim_pages_read(int fd, struct sim_shared_page *page)
{
    return pread(fd, page, sizeof *page, lseek(fd, 0, SEEK_CUR)) == sizeof *page &&
           memcmp(page->magic, MAGIC, sizeof page->magic) == 0;
}

void sim_pages_disown(uint64_t row)
{
    lock_byte(table, F_UNLCK, CREATORS + (off_t)row);
}

bool sim_pages_is_held(uint64_t row)
{
    return find_locked(table, HOLDERS, &(off_t){(off_t)row}, &(off_t){(off_t)row + 1});
}

/* NOLINTNEXTLINE(misc-no-recursion): the kernel names any one of a range's locks */
static uint64_t orphaned_between(int fd, int index, off_t first, off_t end)
{
    uint64_t bytes = 0;

    for (struct sim_shared_page page;;) {
        off_t from = first, to = end;
        if (!find_locked(fd, CREATORS, &from, &to)) {
            if (!find_locked(fd, HOLDERS, &from, &to))
                return bytes;
            if (pread(fd, &page, sizeof page, from * ROW) == sizeof page && page.card == index)
                bytes += page.charge;
        }
        bytes += orphaned_between(fd, index, first, from);
        first = to;
    }
}

uint64_t sim_pages_orphaned(int index)
{
    /* A description does not see its own locks, so this takes a new one. */
    char name[48];
    if (!path[0] && table < 0)
        return 0;
    snprintf(name, sizeof name, "/proc/thread-self/fd/%d", table);
    int fd = open(path[0] ? path : name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    uint64_t bytes = orphaned_between(fd, index, 0, MAX_ROWS);
    close(fd);
    return bytes;
}
