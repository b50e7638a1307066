package ecosystem

import (
	"database/sql"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/pool/pool"
)

type Author struct {
	ID    uint
	Name  string `gorm:"uniqueIndex;size:40"`
	Sales int
	Books []Book
}

type Book struct {
	ID       uint
	AuthorID uint
	Title    string
}

// datedBook is Book after a migration.
type datedBook struct {
	Book
	Year int `gorm:"default:1999"`
}

func (datedBook) TableName() string { return "books" }

func TestGORMRunsWithoutClosingConnections(t *testing.T) {
	const maxSize = 3
	forEachServer(t, func(t *testing.T, d database) {
		for _, prepare := range []bool{false, true} {
			t.Run(fmt.Sprint("PrepareStmt=", prepare), func(t *testing.T) {
				db, connector := d.openPool(t, pool.WithMaxSize(maxSize))
				orm := d.openGORM(t, db, prepare)
				storeAuthors(t, orm)
				nestTransactions(t, orm)
				before := connector.Stats().StatementMisses
				updateConcurrently(t, orm)
				if prepare {
					assert.LessOrEqual(
						t, connector.Stats().StatementMisses-before, int64(2*maxSize),
						"two statements, once on each connection",
					)
				}
				addColumn(t, orm)
				assert.Zero(t, connector.Stats().Closes)
			})
		}
	})
}

func (d database) openGORM(t *testing.T, db *sql.DB, prepares bool) *gorm.DB {
	dialector := postgres.New(postgres.Config{Conn: db})
	if d.driver == "mysql" {
		dialector = mysql.New(mysql.Config{Conn: db})
	}
	orm, err := gorm.Open(dialector, &gorm.Config{PrepareStmt: prepares, TranslateError: true, Logger: logger.Discard})
	require.NoError(t, err)
	return orm
}

func storeAuthors(t *testing.T, orm *gorm.DB) {
	require.NoError(t, orm.AutoMigrate(&Author{}, &Book{}))
	stored := Author{Name: "Le Guin", Books: []Book{{Title: "The Dispossessed"}, {Title: "Lavinia"}}}
	require.NoError(t, orm.Create(&stored).Error)

	var found Author
	require.NoError(t, orm.Preload("Books").First(&found, stored.ID).Error)
	assert.Equal(t, stored, found)
	assert.ErrorIs(t, orm.Create(&Author{Name: "Le Guin"}).Error, gorm.ErrDuplicatedKey)
	assert.ErrorIs(t, orm.First(&Author{}, 999).Error, gorm.ErrRecordNotFound)
}

func nestTransactions(t *testing.T, orm *gorm.DB) {
	errRollback := errors.New("undo")
	require.NoError(t, orm.Transaction(func(tx *gorm.DB) error {
		assert.ErrorIs(t, tx.Transaction(func(tx *gorm.DB) error {
			return errors.Join(tx.Create(&Author{Name: "Nobody"}).Error, errRollback)
		}), errRollback)
		return tx.Create(&Author{Name: "Butler"}).Error
	}))
	var names []string
	require.NoError(t, orm.Model(&Author{}).Order("name").Pluck("name", &names).Error)
	assert.Equal(t, []string{"Butler", "Le Guin"}, names)
}

func updateConcurrently(t *testing.T, orm *gorm.DB) {
	const sales = 120
	butler := orm.Model(&Author{}).Where("name = ?", "Butler").Session(&gorm.Session{SkipDefaultTransaction: true})
	var updaters errgroup.Group
	updaters.SetLimit(12)
	for range sales {
		updaters.Go(func() error {
			return errors.Join(butler.Update("sales", gorm.Expr("sales + ?", 1)).Error, butler.First(&Author{}).Error)
		})
	}
	require.NoError(t, updaters.Wait())
	var found Author
	require.NoError(t, butler.First(&found).Error)
	assert.Equal(t, sales, found.Sales)
}

func addColumn(t *testing.T, orm *gorm.DB) {
	// Otherwise pgx's own cache would hold the statement, and fail once as it does without the pool.
	if orm.PrepareStmt {
		require.NoError(t, orm.Last(&Book{}).Error)
	}
	require.NoError(t, orm.AutoMigrate(&datedBook{}))
	var book datedBook
	require.NoError(t, orm.Last(&book).Error)
	assert.Equal(t, "Lavinia", book.Title)
	assert.Equal(t, 1999, book.Year)
}
