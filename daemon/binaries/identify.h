/* Works out whether an open file still holds what was mapped, and under which build-id it is to be recorded. */
#pragma once

#include "binaries/helper.h"
#include "store/symbol-source.h"

/* What is known of one content of a file. All zeroes is nothing. */
struct file_facts {
        struct file_version version;
        enum file_system_kind file_system;
        uint64_t since_ns, checked_ns; /* it had this content between these times */
        bool is_final;                 /* any later change will show in the version */

        bool has_id;             /* the rest is valid */
        struct build_id file_id; /* of size 0 if the file has none */
        struct build_id id;      /* for recordings: the same, unless another owner's file has that */
        struct segments segments;
        uint32_t owner, quality;
        uint8_t runtime;
        bool has_debug_link;
};

/* On the wall clock: from when the file is sure to have been as it is. */
uint64_t file_unchanged_since_ns(const struct file_version *version, bool is_deleted, uint64_t now_ns,
                                 uint64_t lag_ns);
/* Whether the facts are those of the sighting's binary, with no further look at the file. */
bool file_facts_cover(const struct file_facts *facts, const struct sighting *sighting);
/* Whether an identified binary can be named by this file. */
bool file_facts_match(const struct file_facts *facts, const struct binary *binary);

/* Brings the facts up to the file, which was opened after this time. They stay if it is as it was. */
void file_facts_update(struct file_facts *facts, const struct mapped_file *file, uint64_t opened_ns);
/* Whether the process shows that facts which do not cover its sighting are those of its binary all the same. */
bool file_facts_hold_for(const struct file_facts *facts, const struct mapped_file *file,
                         const struct sighting *sighting);
/* For a file that was written too shortly before it was mapped for its timestamp to tell: whether it seems the
 * older, and the address is still mapped. That leaves only one way to be wrong, that the file was unmapped, written
 * and mapped again. */
bool file_facts_predate_mapping(const struct file_facts *facts, const struct mapped_file *file,
                                const struct sighting *sighting);
/* Fills in all but the id for recordings. -ESTALE if the file changes meanwhile. */
int file_facts_read_id(struct file_facts *facts, struct mapped_file *file, struct helpers *helpers);

/* An id that belongs to this owner alone. */
struct build_id build_id_for_owner(const struct build_id *id, uint32_t owner);
bool build_id_is_for_owner(const struct build_id *id);
