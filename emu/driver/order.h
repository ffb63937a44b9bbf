/* Races between pieces of work, and with the host. Work runs at once, but counts as pending, with
 * the bytes that it used, until the host has waited for it. */
#ifndef T4_EMU_DRIVER_ORDER_H
#define T4_EMU_DRIVER_ORDER_H

#include "emu/driver/work.h"

typedef struct drv_pending {
    struct drv_pending *earlier, *later; /* in its chain */
    uint64_t number;
    uint64_t identity; /* of its place and its kernel */
    emu_footprint footprint;
    drv_place place;
    char name[320];
} drv_pending;

/* order.c */
void t4_drv_join(drv_clock *into, const drv_clock *from);

/* Runs a launch, copy, fill, allocation or release after all that the clock knows, and adds it to
 * the clock. `where` names its stream or node. */
drv_status t4_drv_run_in_order(const drv_work *work, drv_clock *clock, const char *where);

/* The host has waited for this work; with NULL, for all. */
void t4_drv_retire(const drv_clock *clock);

/* The first bytes that both hold; empty if there are none. */
emu_range t4_drv_overlap(const emu_ranges *a, const emu_ranges *b);

typedef struct drv_race_side {
    const char *name;
    unsigned use;
    const drv_place *place;
    uint64_t identity;
} drv_race_side;

/* Reports it, unless that has been done or one of its places is allowed. */
void t4_drv_report_race(const char *heading, const drv_pending *earlier, unsigned use,
                        drv_race_side later, uint64_t address);

/* guards.c: the pages of host memory that pending work uses are protected, so that the host's use
 * of them is seen. Guards are lifted while work runs, and while they are added or dropped. */
void t4_drv_lift_guards(void);
void t4_drv_set_guards(void);
void t4_drv_add_guards(const drv_pending *work);
void t4_drv_drop_guards(const drv_pending *work);

#endif
